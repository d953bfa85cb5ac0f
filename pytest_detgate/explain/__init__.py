"""Why a gate is red: the cause of each mistake, and the mix-ups behind a wholesale failure.

Every run takes a first look through ``leaks`` and ``mix_ups``, and at a baseline through
``repeats``. The rest loads only when needed.
"""

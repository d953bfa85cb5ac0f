<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <id></id>
      <name>val</name>
      <size>3</size>
      <mode>annotation</mode>
      <overlap></overlap>
      <start_frame>0</start_frame>
      <stop_frame>3</stop_frame>
      <frame_filter></frame_filter>
      <z_order>True</z_order>
      <labels>
        <label>
          <name>uav</name>
          <attributes>
          </attributes>
        </label>
        <label>
          <name>bird</name>
          <attributes>
          </attributes>
        </label>
      </labels>
      <original_size>
        <width>80</width>
        <height>50</height>
      </original_size>
    </task>
  </meta>
  <track id="0" label="uav">
    <box frame="0" occluded="0" outside="0" keyframe="1" xtl="10.00" ytl="10.00" xbr="14.00" ybr="13.00" z_order="0">
    </box>
    <box frame="2" occluded="0" outside="0" keyframe="1" xtl="12.00" ytl="11.00" xbr="16.00" ybr="14.00" z_order="0">
    </box>
  </track>
  <track id="1" label="bird">
    <box frame="0" occluded="0" outside="0" keyframe="1" xtl="0.00" ytl="0.00" xbr="30.50" ybr="20.00" z_order="0">
    </box>
  </track>
  <track id="2" label="uav">
    <box frame="2" occluded="0" outside="0" keyframe="1" xtl="70.00" ytl="40.00" xbr="80.00" ybr="50.00" z_order="0">
    </box>
  </track>
</annotations>
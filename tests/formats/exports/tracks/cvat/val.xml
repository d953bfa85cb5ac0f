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
    </task>
  </meta>
  <image id="0" name="frame_000000.jpg" width="80" height="50">
    <box label="uav" occluded="0" outside="0" keyframe="1" xtl="10.00" ytl="10.00" xbr="14.00" ybr="13.00" z_order="0">
    </box>
    <box label="bird" occluded="0" outside="0" keyframe="1" xtl="0.00" ytl="0.00" xbr="30.50" ybr="20.00" z_order="0">
    </box>
  </image>
  <image id="1" name="frame_000001.jpg" width="80" height="50">
  </image>
  <image id="2" name="frame_000002.jpg" width="80" height="50">
    <box label="uav" occluded="0" outside="0" keyframe="1" xtl="12.00" ytl="11.00" xbr="16.00" ybr="14.00" z_order="0">
    </box>
    <box label="uav" occluded="0" outside="0" keyframe="1" xtl="70.00" ytl="40.00" xbr="80.00" ybr="50.00" z_order="0">
    </box>
  </image>
</annotations>
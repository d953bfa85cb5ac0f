<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <id></id>
      <name>val</name>
      <size>1</size>
      <mode>annotation</mode>
      <overlap></overlap>
      <start_frame>0</start_frame>
      <stop_frame>1</stop_frame>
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
  <image id="0" name="a.jpg" width="80" height="50">
    <box label="uav" occluded="0" outside="0" keyframe="0" xtl="10.00" ytl="20.00" xbr="30.00" ybr="24.00" z_order="0">
      <attribute name="rotation">90.0</attribute>
    </box>
    <polygon label="uav" occluded="0" outside="0" keyframe="0" points="40.00,5.00;44.00,5.00;44.00,9.00;40.00,9.00" z_order="0" group_id="1">
    </polygon>
    <polygon label="uav" occluded="0" outside="0" keyframe="0" points="47.00,6.00;52.00,6.00;52.00,12.00;47.00,12.00" z_order="0" group_id="1">
    </polygon>
    <mask label="bird" occluded="0" outside="0" keyframe="0" rle="2460, 3, 77, 3, 1457" left="0" top="0" width="80" height="50" z_order="0">
    </mask>
  </image>
</annotations>
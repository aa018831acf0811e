<?xml version="1.0" ?>
<xmeml version="4">
    <project>
        <name>conversation</name>
        <children>
            <sequence id="sequence-1">
                <media>
                    <video>
                        <format>
                            <samplecharacteristics>
                                <height>360</height>
                                <pixelaspectratio>square</pixelaspectratio>
                                <rate>
                                    <ntsc>FALSE</ntsc>
                                    <timebase>25</timebase>
                                </rate>
                                <width>640</width>
                            </samplecharacteristics>
                        </format>
                        <track>
                            <clipitem frameBlend="FALSE" id="clipitem-1">
                                <file id="file-1">
                                    <media>
                                        <audio>
                                            <channelcount>1</channelcount>
                                        </audio>
                                        <video>
                                            <samplecharacteristics>
                                                <height>360</height>
                                                <pixelaspectratio>square</pixelaspectratio>
                                                <rate>
                                                    <ntsc>FALSE</ntsc>
                                                    <timebase>25</timebase>
                                                </rate>
                                                <width>640</width>
                                            </samplecharacteristics>
                                        </video>
                                    </media>
                                    <pathurl>file:///videos/conversation.mp4</pathurl>
                                    <name>conversation.mp4</name>
                                    <rate>
                                        <timebase>25</timebase>
                                        <ntsc>FALSE</ntsc>
                                    </rate>
                                    <duration>457</duration>
                                    <timecode>
                                        <rate>
                                            <timebase>25</timebase>
                                            <ntsc>FALSE</ntsc>
                                        </rate>
                                        <string>00:00:00:00</string>
                                        <frame>0</frame>
                                        <displayformat>NDF</displayformat>
                                    </timecode>
                                </file>
                                <name>(no speech)</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>7</duration>
                                <start>0</start>
                                <end>7</end>
                                <in>0</in>
                                <out>7</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-2">
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>18</duration>
                                <start>7</start>
                                <end>25</end>
                                <in>7</in>
                                <out>25</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-3">
                                <file id="file-1"/>
                                <name>Narrator + Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>13</duration>
                                <start>25</start>
                                <end>38</end>
                                <in>25</in>
                                <out>38</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-4">
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>76</duration>
                                <start>38</start>
                                <end>114</end>
                                <in>38</in>
                                <out>114</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-5">
                                <file id="file-1"/>
                                <name>Ada</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>11</duration>
                                <start>114</start>
                                <end>125</end>
                                <in>114</in>
                                <out>125</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-6">
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>25</duration>
                                <start>125</start>
                                <end>150</end>
                                <in>125</in>
                                <out>150</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-7">
                                <file id="file-1"/>
                                <name>Ada</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>52</duration>
                                <start>150</start>
                                <end>202</end>
                                <in>150</in>
                                <out>202</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-8">
                                <file id="file-1"/>
                                <name>(no speech)</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>21</duration>
                                <start>202</start>
                                <end>223</end>
                                <in>202</in>
                                <out>223</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-9">
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>92</duration>
                                <start>223</start>
                                <end>315</end>
                                <in>223</in>
                                <out>315</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-10">
                                <file id="file-1"/>
                                <name>Di</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>70</duration>
                                <start>315</start>
                                <end>385</end>
                                <in>315</in>
                                <out>385</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-11">
                                <file id="file-1"/>
                                <name>(no speech)</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>72</duration>
                                <start>385</start>
                                <end>457</end>
                                <in>385</in>
                                <out>457</out>
                            </clipitem>
                        </track>
                    </video>
                    <audio>
                        <track>
                            <clipitem frameBlend="FALSE" id="clipitem-12">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>(no speech)</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>7</duration>
                                <start>0</start>
                                <end>7</end>
                                <in>0</in>
                                <out>7</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-13">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>18</duration>
                                <start>7</start>
                                <end>25</end>
                                <in>7</in>
                                <out>25</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-14">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Narrator + Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>13</duration>
                                <start>25</start>
                                <end>38</end>
                                <in>25</in>
                                <out>38</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-15">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>76</duration>
                                <start>38</start>
                                <end>114</end>
                                <in>38</in>
                                <out>114</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-16">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Ada</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>11</duration>
                                <start>114</start>
                                <end>125</end>
                                <in>114</in>
                                <out>125</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-17">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>25</duration>
                                <start>125</start>
                                <end>150</end>
                                <in>125</in>
                                <out>150</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-18">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Ada</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>52</duration>
                                <start>150</start>
                                <end>202</end>
                                <in>150</in>
                                <out>202</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-19">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>(no speech)</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>21</duration>
                                <start>202</start>
                                <end>223</end>
                                <in>202</in>
                                <out>223</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-20">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Zoë</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>92</duration>
                                <start>223</start>
                                <end>315</end>
                                <in>223</in>
                                <out>315</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-21">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>Di</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>70</duration>
                                <start>315</start>
                                <end>385</end>
                                <in>315</in>
                                <out>385</out>
                            </clipitem>
                            <clipitem frameBlend="FALSE" id="clipitem-22">
                                <sourcetrack>
                                    <mediatype>audio</mediatype>
                                    <trackindex>1</trackindex>
                                </sourcetrack>
                                <file id="file-1"/>
                                <name>(no speech)</name>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <rate>
                                    <timebase>25</timebase>
                                    <ntsc>FALSE</ntsc>
                                </rate>
                                <duration>72</duration>
                                <start>385</start>
                                <end>457</end>
                                <in>385</in>
                                <out>457</out>
                            </clipitem>
                        </track>
                    </audio>
                </media>
                <name>conversation</name>
                <duration>457</duration>
                <rate>
                    <timebase>25</timebase>
                    <ntsc>FALSE</ntsc>
                </rate>
                <marker>
                    <comment>speaking</comment>
                    <name>Zoë</name>
                    <in>7</in>
                    <out>50</out>
                </marker>
                <marker>
                    <comment>speaking (not seen)</comment>
                    <name>Narrator</name>
                    <in>25</in>
                    <out>38</out>
                </marker>
                <marker>
                    <comment>speaking</comment>
                    <name>Zoë</name>
                    <in>50</in>
                    <out>114</out>
                </marker>
                <marker>
                    <comment>speaking</comment>
                    <name>Ada</name>
                    <in>114</in>
                    <out>125</out>
                </marker>
                <marker>
                    <comment>speaking</comment>
                    <name>Zoë</name>
                    <in>125</in>
                    <out>150</out>
                </marker>
                <marker>
                    <comment>speaking</comment>
                    <name>Ada</name>
                    <in>150</in>
                    <out>202</out>
                </marker>
                <marker>
                    <comment>speaking</comment>
                    <name>Zoë</name>
                    <in>223</in>
                    <out>315</out>
                </marker>
                <marker>
                    <comment>speaking</comment>
                    <name>Di</name>
                    <in>315</in>
                    <out>385</out>
                </marker>
                <timecode>
                    <rate>
                        <timebase>25</timebase>
                        <ntsc>FALSE</ntsc>
                    </rate>
                    <string>00:00:00:00</string>
                    <frame>0</frame>
                    <displayformat>NDF</displayformat>
                </timecode>
            </sequence>
        </children>
    </project>
</xmeml>

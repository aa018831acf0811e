"""Video analysis without audio: shot detection, face detection, tracking and face clustering."""

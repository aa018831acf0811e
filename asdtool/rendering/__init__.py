"""Rendering of a result: the annotated video, face clips, reframed video and the HTML report."""

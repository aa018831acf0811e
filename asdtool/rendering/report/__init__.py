"""The HTML report, on which a result is reviewed and corrected without a server."""

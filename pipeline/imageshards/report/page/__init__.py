"""The page: its template, scripts and thumbnails."""

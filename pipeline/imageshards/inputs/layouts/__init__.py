"""How the files of a folder or an archive fit together."""

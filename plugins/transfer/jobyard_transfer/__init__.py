"""Moves files over FTP, FTPS and SFTP."""

"""What any program needs: errors, files, text and threads."""

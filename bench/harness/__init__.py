"""What every benchmark uses: its arguments, its report, and meters."""

"""What a run found, as frozen records, and how those are stored and read again."""

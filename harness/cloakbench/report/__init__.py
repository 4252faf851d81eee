"""The leaderboard as a page, a CSV file and terminal text. Needs neither torch nor a model."""

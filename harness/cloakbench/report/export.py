"""results.csv."""

from cloakbench.analysis.leaderboard import Leaderboard


def results_csv(board: Leaderboard) -> str:
    table = board.long()
    # A spreadsheet would run a subject named "=..." as a formula.
    table["subject"] = table["subject"].astype(str).str.replace(r"^(?=[=+\-@\t\r'])", "'", regex=True)
    return table.to_csv(index=False, float_format="%.8g", lineterminator="\n")

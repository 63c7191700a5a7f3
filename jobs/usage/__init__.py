"""What jobs use: samples, accounts, reports and suggestions."""

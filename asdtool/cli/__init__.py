"""The command-line interface. No other package prints, or imports click or rich."""

"""Results in other tools' formats. Every writer streams, and its file appears whole or not at all."""

"""The wire protocol and its generated code."""

"""Sends notifications of high and critical findings to a webhook."""

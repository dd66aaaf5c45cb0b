"""Attaches sessions to mailboxes, finds the mailbox that mail is meant for, and wakes its session."""

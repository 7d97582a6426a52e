"""What people's acts say about their mail. Nothing here touches a server or the database.

- `mailbox`: from where a message is, and how it got there, to a label
- `standing`: from all the labels on a message to the one that the shared model learns
- `rules`: from one person's acts to the rules that give them their way
"""

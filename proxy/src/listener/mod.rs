//! The agent plane: from an accepted socket to a logged-in client.

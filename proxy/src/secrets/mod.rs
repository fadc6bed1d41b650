//! Keys, and DSNs encrypted under them.

//! Upstream connections, lent for one transaction at a time.

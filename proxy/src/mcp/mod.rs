//! The Model Context Protocol, as a client of the wire protocol.

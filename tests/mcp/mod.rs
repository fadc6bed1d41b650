//! MCP over both transports.

//! Certificates, tokens, upstream logins, reloads and faults.

//! The operator plane: its API and its console.

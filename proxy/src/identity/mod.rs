//! Who is calling: the agent from its certificate, the end user from a token.

//! Protocol frames, in both directions.

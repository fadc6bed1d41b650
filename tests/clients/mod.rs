//! Real drivers with their default settings.

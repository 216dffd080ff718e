//! Internal to Tailsight: the load generator.

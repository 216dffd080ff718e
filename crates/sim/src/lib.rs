//! Internal to Tailsight: cost fitting and the simulator.
pub mod llm;

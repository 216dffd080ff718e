//! Internal to Tailsight: cost fitting and the simulator.

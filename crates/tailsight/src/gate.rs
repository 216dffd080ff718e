//! A gate that failed is no error of ours: the report has said why, and only the exit code is left.

#[derive(Debug)]
pub struct GateFailed;

impl std::fmt::Display for GateFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the gate failed")
    }
}

impl std::error::Error for GateFailed {}

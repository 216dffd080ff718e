//! The attribute keys that `tailsight analyze` gives a meaning.

pub const BATCH_ID: &str = "batch.id";
pub const BATCH_MAX_LENGTH: &str = "batch.max_length";
pub const BATCH_SIZE: &str = "batch.size";
pub const BATCH_TOTAL_LENGTH: &str = "batch.total_length";
pub const CACHE_HIT: &str = "cache.hit";
pub const CANCELLED: &str = "tailsight.cancelled";
pub const FALLBACK_USED: &str = "fallback.used";
pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub const PEER: &str = "peer.service";
pub const PRIORITY: &str = "request.priority";
pub const RETRY: &str = "retry.count";
pub const STAGE_KIND: &str = "tailsight.stage";
pub const WEIGHT: &str = "sampleRate";

//! What one simulated service calls itself, its spans and its attributes.

use super::dice::Dice;
use super::request::Role;

/// A role, its kind, its usual spellings, and a name that only `tailsight.stage` makes plain.
const SPELLINGS: [(Role, &str, &[&str], &str); 11] = [
    (Role::Parse, "parse", &["parse", "json_decode", "validateRequest"], "doorman"),
    (Role::Prepare, "preprocess", &["tokenize", "Tokenizer.encode", "preprocess"], "chopper"),
    (Role::Cache, "feature_fetch", &["cache.lookup", "profile_cache", "redis HGET"], "pantry"),
    (Role::Reads, "feature_fetch", &["GET", "feature.read", "feast.get"], "pluck"),
    (Role::Lookups, "downstream", &["db.query", "SELECT items", "fetch_document"], "rummage"),
    (Role::Innocent, "other", &["policy_check", "apply_rules", "verify_signature"], "ledger"),
    (Role::Pool, "queue", &["pool.acquire", "connection_wait", "semaphore"], "turnstile"),
    (Role::Call, "downstream", &["POST", "rpc.Search", "retrieve"], "oracle"),
    (Role::Queue, "queue", &["queue", "batcher.queueWait", "wait_for_worker"], "lobby"),
    (Role::Model, "compute", &["forward", "model.predict", "inference", "onnx_run"], "crunch"),
    (Role::Finish, "postprocess", &["postprocess", "serialize", "Post-Processing"], "polish"),
];

#[derive(Clone, Debug)]
pub struct Names {
    pub service: &'static str,
    pub endpoint: &'static str,
    pub dependency: &'static str,
    /// The server-side span of the downstream call.
    pub handler: &'static str,
    pub input_tokens_key: &'static str,
    /// An attribute with a few values, of which the last is rare.
    pub class_key: &'static str,
    pub classes: [&'static str; 4],
    stages: Vec<(Role, &'static str, Option<&'static str>)>,
}

impl Names {
    pub fn draw(dice: &mut Dice) -> Self {
        let stages = SPELLINGS.map(|(role, kind, usual, unusual)| match dice.chance(0.2) {
            true => (role, unusual, Some(kind)),
            false => (role, dice.pick(usual), None),
        });
        let (class_key, classes) = dice.pick(&[
            ("text.script", ["Latin", "Cyrillic", "Greek", "Thai"]),
            ("tenant", ["acme", "globex", "initech", "umbrella"]),
            ("app.media_type", ["jpeg", "png", "webp", "heic"]),
        ]);
        Self {
            service: dice.pick(&["embedder", "ranker", "fraud-api", "moderation", "ocr"]),
            endpoint: dice.pick(&["POST /embed", "POST /v1/score", "ml.Predictor/Predict"]),
            dependency: dice.pick(&["vector-db", "rules", "user-profile"]),
            handler: dice.pick(&["POST /search", "backend.Query/Run", "handle_query"]),
            input_tokens_key: dice.pick(&[
                "gen_ai.usage.input_tokens",
                "gen_ai.usage.input_tokens",
                "gen_ai.usage.prompt_tokens",
            ]),
            class_key,
            classes,
            stages: stages.to_vec(),
        }
    }

    /// The span's name, and its `tailsight.stage` if it needs one.
    pub fn stage(&self, role: Role) -> Option<(&'static str, Option<&'static str>)> {
        self.stages.iter().find(|stage| stage.0 == role).map(|&(_, name, kind)| (name, kind))
    }
}

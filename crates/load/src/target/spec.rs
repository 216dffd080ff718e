//! What the user said about the server and its requests.

use std::path::PathBuf;
use std::str::FromStr;

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct TargetSpec {
    pub url: String,
    /// Each is `Name: value`.
    pub headers: Vec<String>,
    pub ca_file: Option<PathBuf>,
    /// Recognised from the URL and the server if not given.
    pub protocol: Option<Protocol>,
    /// The server's only model if not given.
    pub model: Option<String>,
    /// Ask for whole replies where the protocol could stream them.
    pub no_stream: bool,
    /// Members to set in every generated JSON body; for KServe, the request's parameters.
    pub extra: serde_json::Map<String, serde_json::Value>,
    pub shapes: Vec<Shape>,
    /// In place of generated bodies.
    pub bodies: Option<Bodies>,
    /// POST with a body and GET without, if not given.
    pub method: Option<String>,
}

#[derive(Clone)]
pub enum Bodies {
    /// Text with placeholders such as `{{text}}`.
    Template(String),
    TemplateFile(PathBuf),
    /// JSON lines, sent in turn as they are.
    Lines(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Chat,
    Completions,
    Embeddings,
    Kserve,
    KserveGrpc,
    Tei,
    TeiRerank,
    Tgi,
    OllamaChat,
    OllamaGenerate,
    OllamaEmbed,
    Http,
}

const NAMES: [(&str, Protocol); 12] = [
    ("chat", Protocol::Chat),
    ("completions", Protocol::Completions),
    ("embeddings", Protocol::Embeddings),
    ("kserve", Protocol::Kserve),
    ("kserve-grpc", Protocol::KserveGrpc),
    ("tei", Protocol::Tei),
    ("tei-rerank", Protocol::TeiRerank),
    ("tgi", Protocol::Tgi),
    ("ollama-chat", Protocol::OllamaChat),
    ("ollama-generate", Protocol::OllamaGenerate),
    ("ollama-embed", Protocol::OllamaEmbed),
    ("http", Protocol::Http),
];

impl Protocol {
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().map(|(name, _)| *name)
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, protocol)| *protocol == self).map_or("", |(name, _)| name)
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Protocol, String> {
        let found = NAMES.iter().find(|(name, _)| *name == text).map(|(_, protocol)| *protocol);
        found.ok_or_else(|| format!("use one of {}", NAMES.map(|(name, _)| name).join(", ")))
    }
}

/// The shape of one KServe input, parsed from `NAME=1,3,224,224`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub input: String,
    pub dimensions: Vec<u32>,
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shape, Self::Err> {
        let parsed = text.rsplit_once('=').and_then(|(input, sizes)| {
            let size = |size: &str| size.trim().parse().ok().filter(|size| *size > 0);
            let dimensions = sizes.split([',', 'x']).map(size).collect::<Option<_>>()?;
            Some(Shape { input: input.to_owned(), dimensions })
        });
        parsed.ok_or("write it as NAME=1,3,224,224, with the batch dimension")
    }
}

//! A body with places to fill in for each request.

use super::draw::Draw;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Literal(Vec<u8>),
    Text,
    InputTokens,
    OutputTokens,
    Priority,
    Id,
    Serial,
    /// `"priority":N,` if the request has a level.
    PriorityMember,
}

const PLACEHOLDERS: [(&str, Piece); 6] = [
    ("text", Piece::Text),
    ("input_tokens", Piece::InputTokens),
    ("output_tokens", Piece::OutputTokens),
    ("priority", Piece::Priority),
    ("id", Piece::Id),
    ("n", Piece::Serial),
];

impl Template {
    /// Braces around anything but a placeholder stay as they are. A single word in them is most
    /// likely a slip, so the first such is returned too.
    pub(crate) fn parse(mut rest: &[u8]) -> (Template, Option<String>) {
        let (mut pieces, mut unknown) = (Vec::new(), None);
        let mut searched = 0;
        while let Some(found) = memchr::memmem::find(&rest[searched..], b"{{") {
            let start = searched + found;
            searched = start + 1;
            let inside = &rest[start + 2..];
            let len = inside.iter().take_while(|b| b.is_ascii_alphabetic() || b"_ ".contains(b));
            let (name, after) = inside.split_at(len.count());
            let (name, Some(after)) = (name.trim_ascii(), after.strip_prefix(b"}}")) else {
                continue;
            };
            match PLACEHOLDERS.iter().find(|(known, _)| known.as_bytes() == name) {
                Some((_, piece)) => {
                    pieces.extend([Piece::Literal(rest[..start].to_vec()), piece.clone()]);
                    (rest, searched) = (after, 0);
                }
                None if name.is_empty() || name.contains(&b' ') => {}
                None => unknown = unknown.or(Some(String::from_utf8_lossy(name).into_owned())),
            }
        }
        pieces.push(Piece::Literal(rest.to_vec()));
        (Template(pieces), unknown)
    }

    pub(crate) fn placeholders() -> String {
        PLACEHOLDERS.map(|(name, _)| format!("{{{{{name}}}}}")).join(", ")
    }

    /// A string that is only the placeholder of a count becomes a number.
    pub(crate) fn of_object(object: &serde_json::Value, takes_priority: bool) -> Template {
        let json = (object.to_string())
            .replace("\"{{input_tokens}}\"", "{{input_tokens}}")
            .replace("\"{{output_tokens}}\"", "{{output_tokens}}");
        let (Template(mut pieces), _) = Template::parse(&json.as_bytes()[1..]);
        if takes_priority && object.get("priority").is_none() {
            pieces.insert(0, Piece::PriorityMember);
        }
        pieces.insert(0, Piece::Literal(b"{".to_vec()));
        Template(pieces)
    }

    pub(super) fn uses_input_length(&self) -> bool {
        self.0.contains(&Piece::Text) || self.0.contains(&Piece::InputTokens)
    }

    pub(super) fn uses_output_length(&self) -> bool {
        self.0.contains(&Piece::OutputTokens)
    }

    pub(super) fn write(&self, draw: &mut Draw, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        for piece in &self.0 {
            let bytes = match piece {
                Piece::Literal(bytes) => bytes,
                Piece::InputTokens => digits.format(draw.input_tokens).as_bytes(),
                Piece::OutputTokens => digits.format(draw.output_tokens).as_bytes(),
                Piece::Serial => digits.format(draw.serial).as_bytes(),
                Piece::Priority => draw.priority.as_deref().unwrap_or_default().as_bytes(),
                Piece::Id => draw.id.as_str().as_bytes(),
                Piece::Text => {
                    draw.write_text(out);
                    continue;
                }
                Piece::PriorityMember => {
                    let Some(level) = draw.level(0) else { continue };
                    out.extend([b"\"priority\":", digits.format(level).as_bytes()].concat());
                    b","
                }
            };
            out.extend_from_slice(bytes);
        }
    }
}

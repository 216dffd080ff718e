//! One JSON event or body, in the shape of any server. It is walked and not built, and a member of
//! an unexpected type is passed over.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// The first that a reply has is its count.
const INPUT_TOKENS: [&str; 4] =
    ["usage.prompt_tokens", "usage.input_tokens", "prompt_eval_count", "details.input_length"];
const OUTPUT_TOKENS: [&str; 4] =
    ["usage.completion_tokens", "usage.output_tokens", "eval_count", "details.generated_tokens"];
/// Logged under these names, which the analysis knows from other clients' logs.
const TIMINGS: [&str; 19] = [
    "timings.cache_n",
    "timings.prompt_n",
    "timings.prompt_ms",
    "timings.predicted_n",
    "timings.predicted_ms",
    "timings.draft_n",
    "timings.draft_n_accepted",
    "total_duration",
    "load_duration",
    "prompt_eval_duration",
    "eval_duration",
    "metrics.queue_time_ms",
    "metrics.time_to_first_token_ms",
    "metrics.generation_time_ms",
    "metrics.speculative_decoding.num_spec_steps",
    "metrics.speculative_decoding.num_draft_tokens",
    "metrics.speculative_decoding.num_accepted_draft_tokens",
    "usage.prompt_tokens_details.cached_tokens",
    "usage.input_tokens_details.cached_tokens",
];

/// The last value of each field above that a reply had.
#[derive(Debug, Default, PartialEq)]
pub struct Numbers(Vec<(&'static str, f64)>);

impl Numbers {
    pub(super) fn set(&mut self, field: &'static str, value: f64) {
        self.0.retain(|(known, _)| *known != field);
        self.0.push((field, value));
    }

    fn count(&self, field: &str) -> Option<u64> {
        self.0.iter().find(|(known, _)| *known == field).map(|(_, count)| *count as u64)
    }

    pub fn input_tokens(&self) -> Option<u64> {
        let computed = || self.count("timings.prompt_n");
        (INPUT_TOKENS.iter().find_map(|field| self.count(field)))
            .or_else(|| Some(computed()? + self.count("timings.cache_n").unwrap_or(0)))
    }

    pub fn output_tokens(&self) -> Option<u64> {
        OUTPUT_TOKENS.iter().chain(&["timings.predicted_n"]).find_map(|field| self.count(field))
    }

    pub fn timings(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.0.iter().copied().filter(|(field, _)| TIMINGS.contains(field))
    }
}

#[derive(Default)]
pub(super) struct Event {
    /// Whether it has a member by which some server is known.
    pub is_known: bool,
    pub has_answer: bool,
    pub has_reasoning: bool,
    /// Whether it says that generation is over.
    pub is_last: bool,
    pub error: Option<String>,
    /// Its type says that it is an error, with or without a member that describes one.
    is_error: bool,
    /// What its type says of its text, in the Responses API.
    stated: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Text {
    Answer,
    Reasoning,
    /// It repeats the request, or what the deltas have brought.
    Repeated,
}

impl Event {
    /// What came before a fault is kept.
    pub(super) fn parse(json: &[u8], numbers: &mut Numbers) -> Event {
        // A server that cuts a character between two tokens writes half of it.
        let json = str::from_utf8(json).map_or_else(|_| String::from_utf8_lossy(json), Cow::from);
        let mut event = Event::default();
        let walk = Walk { place: Place::Top, event: &mut event, numbers };
        let _ = walk.deserialize(&mut serde_json::Deserializer::from_str(&json));
        if event.is_error {
            event.error.get_or_insert_with(|| json.into_owned());
        }
        if let Some(stated) = event.stated {
            event.has_reasoning = event.has_answer && stated == Text::Reasoning;
            event.has_answer &= stated == Text::Answer;
        }
        event
    }

    fn take_type(&mut self, name: &str) {
        self.is_error |= matches!(name, "error" | "response.failed");
        self.is_last |=
            matches!(name, "response.completed" | "response.incomplete" | "message_stop");
        // Anthropic's events without content.
        self.is_known |=
            matches!(name, "ping" | "content_block_start" | "content_block_stop" | "message_stop");
        if name.starts_with("response.") {
            self.is_known = true;
            self.stated = Some(match name.ends_with(".delta") {
                true if name.contains("reasoning") => Text::Reasoning,
                true => Text::Answer,
                false => Text::Repeated,
            });
        }
    }
}

/// Where in an event a value lies. The elements of an array share its place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Top,
    /// A choice, a delta or a message: text, or an object that holds some.
    Content,
    Reasoning,
    ToolCalls,
    Error,
    FinishReason,
    Type,
    /// Text or `true` here marks the last event.
    End,
    /// The start of some field's name, up to a dot or the end.
    Field(&'static str),
}

impl Place {
    fn of_member(self, key: &str) -> Option<Place> {
        match (self, key) {
            (Place::Top, "id" | "created" | "model") => None,
            (Place::Top, "object" | "type") => Some(Place::Type),
            (Place::Top | Place::Content, "error") | (Place::Error, "message") => {
                Some(Place::Error)
            }
            (Place::Top, "choices" | "response" | "token" | "text_output")
            | (Place::Top | Place::Content, "delta" | "message" | "content" | "text")
            | (Place::Content, "refusal" | "partial_json") => Some(Place::Content),
            (Place::Top | Place::Content, "reasoning" | "reasoning_content" | "thinking") => {
                Some(Place::Reasoning)
            }
            (Place::Content, "tool_calls" | "function_call") => Some(Place::ToolCalls),
            (Place::Content | Place::Field("details"), "finish_reason") => {
                Some(Place::FinishReason)
            }
            (Place::Top, "done" | "stop" | "generated_text") => Some(Place::End),
            (Place::Top, _) | (Place::Content, "usage") => field_under("", key),
            (Place::Field(parent), _) => field_under(parent, key),
            _ => None,
        }
    }
}

fn field_under(parent: &str, key: &str) -> Option<Place> {
    INPUT_TOKENS.iter().chain(&OUTPUT_TOKENS).chain(&TIMINGS).find_map(|field| {
        let below = if parent.is_empty() {
            field
        } else {
            field.strip_prefix(parent)?.strip_prefix('.')?
        };
        let rest =
            below.strip_prefix(key).filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
        Some(Place::Field(&field[..field.len() - rest.len()]))
    })
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Walk<'a> {
    place: Place,
    event: &'a mut Event,
    numbers: &'a mut Numbers,
}

impl Walk<'_> {
    fn at(&mut self, place: Place) -> Walk<'_> {
        Walk { place, event: self.event, numbers: self.numbers }
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = members.next_key()? {
            self.event.has_answer |= self.place == Place::ToolCalls;
            if self.place == Place::Error {
                self.event.error.get_or_insert_default();
            }
            match self.place.of_member(&key) {
                Some(place) => {
                    // Any stream may have a `done` or a `type`, beside content of no known shape.
                    self.event.is_known |= !matches!(place, Place::End | Place::Type);
                    members.next_value_seed(self.at(place))?;
                }
                None => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while elements.next_element_seed(self.at(self.place))?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        match self.place {
            Place::End => self.event.is_last = true,
            _ if text.is_empty() => {}
            Place::FinishReason if matches!(text, "abort" | "error") => {
                self.event.error.get_or_insert_with(|| format!("its finish_reason is {text}"));
            }
            Place::FinishReason => self.event.is_last = true,
            Place::Type => self.event.take_type(text),
            Place::Content => self.event.has_answer = true,
            Place::Reasoning => self.event.has_reasoning = true,
            Place::Error => self.event.error = Some(text.to_owned()),
            _ => {}
        }
        Ok(())
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        if let (Place::Field(field), 0.0..1e15) = (self.place, number) {
            self.numbers.set(field, number);
        }
        Ok(())
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_i64<E>(self, _negative: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, is_set: bool) -> Result<(), E> {
        self.event.is_last |= is_set && self.place == Place::End;
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

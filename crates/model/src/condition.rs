//! A test on one attribute of a request.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

/// `ATTR=VALUE`, or the same with `!=`, `<`, `<=`, `>` or `>=`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub key: String,
    pub value: String,
    /// What a recording that withholds the value has in its place.
    kept: String,
    operator: &'static str,
    number: Option<f64>,
}

impl Condition {
    /// `!=` also holds for a request that lacks the attribute.
    pub fn is_negated(&self) -> bool {
        self.operator == "!="
    }

    /// Whether `actual` satisfies the condition, taken without its negation.
    pub fn matches(&self, actual: &str) -> bool {
        let order =
            self.number.and_then(|number| actual.trim().parse::<f64>().ok()?.partial_cmp(&number));
        match self.operator {
            "<" => order == Some(Ordering::Less),
            "<=" => order.is_some_and(Ordering::is_le),
            ">" => order == Some(Ordering::Greater),
            ">=" => order.is_some_and(Ordering::is_ge),
            // Long ids are digits too, and must not be compared as rounded numbers.
            _ => {
                actual == self.value
                    || actual == self.kept
                    || crate::privacy::stands_for(&self.value, &self.key, actual)
                    || (order == Some(Ordering::Equal) && actual.len() < 15)
            }
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Condition, String> {
        let usage = || "write ATTR=VALUE, or use !=, <, <=, > or >= (in quotes)".to_owned();
        let (key, rest) = text.split_at(text.find(['=', '!', '<', '>']).ok_or_else(usage)?);
        let operators = ["!=", "<=", ">=", "==", "=", "<", ">"];
        let operator = operators.into_iter().find(|op| rest.starts_with(op)).ok_or_else(usage)?;
        let (key, value) = (key.trim(), rest[operator.len()..].trim());
        let number = value.parse().ok();
        if key.is_empty() {
            return Err(usage());
        }
        if operator.starts_with(['<', '>']) && number.is_none() {
            return Err(format!("{operator} needs a number, not {value:?}"));
        }
        let kept = crate::privacy::kept(key, value).into_owned();
        Ok(Condition { key: key.to_owned(), value: value.to_owned(), kept, operator, number })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.key, self.operator, self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_compare_numbers_as_numbers() {
        let holds =
            |condition: &str, actual| condition.parse::<Condition>().unwrap().matches(actual);
        assert!(
            holds("version=2", "2.0")
                && holds("tokens>=128", "128")
                && holds("url=/a?b=c", "/a?b=c")
        );
        assert!(!holds("tokens>128", "99") && !holds("tokens<5", "many"));
        assert!(!holds("id=12345678901234567890", "12345678901234567891"));
        assert!(
            "tokens>many".parse::<Condition>().is_err() && "tenant".parse::<Condition>().is_err()
        );
    }
}

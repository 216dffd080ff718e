//! The settings, and their candidate values.

use std::collections::BTreeMap;
use std::str::FromStr;

use tailsight_model::Change;
use tailsight_model::time::parse_duration;

use crate::placeholders;
use crate::role::Role;

const MAX_VALUES: usize = 100;

/// For each setting, the place of its value. All zeros is today's.
pub type Choice = Vec<usize>;

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    /// Today's is the first.
    pub values: Vec<String>,
    pub(crate) role: Option<Role>,
}

impl FromStr for Setting {
    type Err = String;

    /// `NAME=A,B`, or `NAME=A|B` where a value holds a comma.
    fn from_str(text: &str) -> Result<Setting, String> {
        let (name, list) = (text.split_once('=').filter(|it| placeholders::is_name(it.0)))
            .ok_or("write NAME=VALUES with today's value first, as in slots=1,2,4")?;
        let values = list.split(if list.contains('|') { '|' } else { ',' });
        let values = Vec::from_iter(values.map(|it| it.trim().to_owned()));
        if !(2..=MAX_VALUES).contains(&values.len()) {
            return Err(format!("give today's value and 1 to {} others", MAX_VALUES - 1));
        }
        match (1..values.len()).find(|&nth| values[..nth].contains(&values[nth])) {
            Some(nth) => Err(format!("{:?} is given twice. Give each value once", values[nth])),
            None => Ok(Setting { name: name.to_owned(), values, role: None }),
        }
    }
}

impl Setting {
    /// The places of its values from the least to the greatest, if all are numbers or times.
    pub(crate) fn order(&self) -> Option<Vec<usize>> {
        let number = |it: &String| it.parse().ok().or(parse_duration(it).map(|it| it as f64));
        let numbers: Vec<f64> = self.values.iter().map(number).collect::<Option<_>>()?;
        let mut order = Vec::from_iter(0..numbers.len());
        order.sort_by(|&a, &b| numbers[a].total_cmp(&numbers[b]));
        Some(order)
    }
}

#[derive(Clone, Debug)]
pub struct Space {
    pub settings: Vec<Setting>,
}

impl Space {
    /// `texts` hold the placeholders. The error is a setting that is in none of them.
    pub fn new(mut settings: Vec<Setting>, texts: &[&str]) -> Result<Space, String> {
        for setting in &mut settings {
            let mut uses = texts.iter().flat_map(|text| placeholders::find(text));
            let (before, _) = uses.find(|it| it.1 == setting.name).ok_or(setting.name.clone())?;
            let words = before.trim_end_matches([' ', '\t', '=', ':', '"', '\'', '[']);
            let flag = words.rsplit(char::is_whitespace).next().unwrap_or_default();
            setting.role = Role::of(flag, &setting.name);
        }
        Ok(Space { settings })
    }

    pub fn today(&self) -> Choice {
        vec![0; self.settings.len()]
    }

    pub fn combinations(&self) -> u64 {
        self.settings.iter().fold(1, |count, it| count.saturating_mul(it.values.len() as u64))
    }

    pub fn named(&self, choice: &Choice) -> BTreeMap<String, String> {
        let pairs = self.settings.iter().zip(choice);
        pairs.map(|(it, &place)| (it.name.clone(), it.values[place].clone())).collect()
    }

    pub fn choice_of(&self, named: &BTreeMap<String, String>) -> Option<Choice> {
        let place =
            |it: &Setting| it.values.iter().position(|own| Some(own) == named.get(&it.name));
        self.settings.iter().map(place).collect()
    }

    /// Whether the simulator knows each value of the setting. Of two that seem to be the same
    /// thing, either may be something else.
    pub(crate) fn is_simulated(&self, nth: usize) -> bool {
        let Setting { role, values, .. } = &self.settings[nth];
        let is_alone = self.settings.iter().filter(|it| it.role == *role).count() == 1;
        is_alone && role.is_some_and(|role| values.iter().all(|it| role.change(it).is_some()))
    }

    /// The combination, as the simulator takes it.
    pub fn changes(&self, choice: &Choice) -> Vec<Change> {
        let simulated = (0..choice.len()).filter(|&nth| self.is_simulated(nth));
        let change = |nth: usize| {
            let setting = &self.settings[nth];
            setting.role?.change(&setting.values[choice[nth]])
        };
        simulated.filter_map(change).collect()
    }

    /// Whether the two differ in nothing that the simulator does not know.
    pub fn has_like_costs(&self, a: &Choice, b: &Choice) -> bool {
        (0..a.len()).all(|nth| a[nth] == b[nth] || self.is_simulated(nth))
    }

    /// What the simulator can predict from a run of `base`: at most `most`, the nearest first.
    pub fn simulated_from(&self, base: &Choice, most: usize) -> Vec<Choice> {
        let mut found = vec![base.clone()];
        let mut next = 0;
        while let Some(from) = found.get(next).filter(|_| found.len() <= most).cloned() {
            for nth in (0..base.len()).filter(|&it| self.is_simulated(it) && from[it] == base[it]) {
                for place in 0..self.settings[nth].values.len() {
                    let moved = with(&from, nth, place);
                    if !found.contains(&moved) {
                        found.push(moved);
                    }
                }
            }
            next += 1;
        }
        found.into_iter().skip(1).take(most).collect()
    }
}

pub(crate) fn with(choice: &Choice, setting: usize, place: usize) -> Choice {
    let mut moved = choice.clone();
    moved[setting] = place;
    moved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_hold_commas_and_slips_are_refused() {
        let values = |text: &str| text.parse::<Setting>().map(|it| it.values);
        assert_eq!(values("b=|32|32,128").unwrap(), ["", "32", "32,128"]);
        for slip in ["a=1", "1,2", "a b=1,2", "a=1,2,1"] {
            assert!(values(slip).is_err(), "{slip}");
        }
        assert_eq!("w=20ms,0,1s".parse::<Setting>().unwrap().order(), Some(vec![1, 0, 2]));
    }

    #[test]
    fn only_what_the_simulator_knows_is_varied_for_it() {
        let settings = ["a=1,2,4", "b=1,2", "c=1,2"].map(|it| it.parse().unwrap());
        let space = Space::new(settings.into(), &["x -np {a} -t {b} --workers={c}"]).unwrap();
        let simulated = space.simulated_from(&vec![0, 1, 0], 100);
        assert_eq!(simulated, [[1, 1, 0], [2, 1, 0], [0, 1, 1], [1, 1, 1], [2, 1, 1]]);
        assert_eq!(Space::new(space.settings, &["x {a} {b}"]).unwrap_err(), "c");
    }
}

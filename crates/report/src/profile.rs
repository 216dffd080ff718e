//! The report of `tailsight profile`, and what `analyze`, `explain` and `diff` take from a profile.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{CauseId, DiffVerdict, Problem, StepLoss};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Profile {
    pub schema: u32,
    pub devices: Vec<Device>,
    /// For each device, each kind of step.
    pub steps: Vec<StepKind>,
    /// Empty unless the collectives of several ranks could be matched.
    pub ranks: Vec<RankWait>,
    /// The largest first.
    pub findings: Vec<ProfileFinding>,
    pub caveats: Vec<String>,
    /// Host events and device work, in all files.
    pub events: u64,
    pub problems: Vec<Problem>,
}

/// From its first work to its last. `busy_ms`, `idle_ms` and `unobserved_ms` sum to `total_ms`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Device {
    /// Such as `GPU 0` or `rank 1 GPU 1`. A profile without device work has a `CPU`, whose time is
    /// that of its steps.
    pub name: String,
    pub model: Option<String>,
    pub file: String,
    /// Kernels, copies and memsets; on a CPU, operators.
    pub events: u64,
    pub total_ms: f64,
    /// The sum of the next three.
    pub busy_ms: f64,
    pub compute_ms: f64,
    /// While nothing was computed.
    pub exposed_communication_ms: f64,
    /// While nothing was computed or communicated.
    pub exposed_copy_ms: f64,
    pub idle_ms: f64,
    /// Gaps that the profile cannot account for, in which the device may have been busy.
    pub unobserved_ms: f64,
    /// These sum to `total_ms`.
    pub parts: Vec<ActivityTime>,
    /// What it was busy with longest.
    pub top: Vec<NamedTime>,
}

macro_rules! activities {
    ($($variant:ident $name:literal $words:literal,)*) => {
        /// What a device did, or why it did nothing.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
        #[schemars(with = "String")]
        pub enum DeviceActivity { $(#[serde(rename = $name)] $variant,)* }

        impl DeviceActivity {
            pub fn words(self) -> &'static str {
                match self { $(DeviceActivity::$variant => $words,)* }
            }
        }
    };
}

activities! {
    Compute "compute" "compute",
    Communication "communication" "exposed communication",
    Copy "copy" "exposed copies",
    Launch "launch" "idle: the host was launching work",
    Operator "operator" "idle: the host was in an operator",
    HostCode "host_code" "idle: the host was outside operators",
    Sync "sync" "idle: after the host waited for the device",
    HostCopy "host_copy" "idle: the host was staging a copy",
    Allocation "allocation" "idle: the host was allocating or freeing",
    Compilation "compilation" "idle: the host was compiling or loading code",
    Driver "driver" "idle: the host was in the driver or the profiler",
    Queued "queued" "idle: the next work was already launched",
    BetweenSteps "between_steps" "idle: between steps",
    Unobserved "unobserved" "unobserved",
}

impl DeviceActivity {
    pub fn is_busy(self) -> bool {
        self <= DeviceActivity::Copy
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ActivityTime {
    pub activity: DeviceActivity,
    pub ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NamedTime {
    pub name: String,
    /// The operator that launched a kernel.
    pub operator: Option<String>,
    pub ms: f64,
    pub calls: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StepKind {
    pub device: String,
    /// Such as `decode`, `ProfilerStep` or `model_run`.
    pub name: String,
    pub count: u64,
    pub p50_ms: f64,
    pub max_ms: f64,
    pub mean_ms: f64,
    /// These sum to `mean_ms`.
    pub parts: Vec<ActivityTime>,
    /// Its slow steps against typical ones of like size; `null` if none is slow.
    pub slow: Option<StepContrast>,
    /// The slowest step, and a typical one if there is another.
    #[serde(skip)]
    pub pictures: Vec<StepPicture>,
}

/// Two sets of steps. Each figure is a mean, and each list has its largest differences first.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StepContrast {
    /// How many steps are on the slow side.
    pub count: u64,
    pub slow_ms: f64,
    pub typical_ms: f64,
    pub parts: Vec<ContrastRow>,
    /// Empty on a CPU.
    pub kernels: Vec<ContrastRow>,
    /// Time outside any operator goes by the function or range that the host was in.
    pub operators: Vec<ContrastRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ContrastRow {
    pub name: String,
    pub slow_ms: f64,
    pub typical_ms: f64,
    pub slow_calls: f64,
    pub typical_calls: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepPicture {
    pub length_ms: f64,
    pub host: Vec<Mark>,
    pub device: Vec<Mark>,
}

/// Times count from the picture's start.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub ms: [f64; 2],
    pub activity: DeviceActivity,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RankWait {
    pub device: String,
    /// In collectives, for a rank that came later.
    pub waited_ms: f64,
    /// The mean wait of the others, in the collectives to which it came last.
    pub kept_waiting_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ProfileFinding {
    #[schemars(with = "String")]
    pub cause: CauseId,
    pub device: String,
    /// The kind of step whose slow ones it explains; `null` if it is of the whole profile.
    pub step: Option<String>,
    /// The most that removing it would buy: of a slow step on average, or of the whole profile.
    pub explains_ms: f64,
    /// What `explains_ms` is a part of.
    pub of_ms: f64,
    pub summary: String,
    pub remedy: String,
}

impl ProfileFinding {
    /// `slow` has the kind of step, and how many of how many are slow.
    pub fn new(
        loss: &StepLoss,
        device: &str,
        slow: Option<(&str, u64, u64)>,
        of_ms: f64,
    ) -> ProfileFinding {
        let subject = match slow {
            Some((kind, 1, of)) => format!("One of the {of} {kind} steps"),
            Some((kind, count, of)) => format!("{count} of the {of} {kind} steps"),
            None => device.to_owned(),
        };
        ProfileFinding {
            cause: loss.cause,
            device: device.to_owned(),
            step: slow.map(|it| it.0.to_owned()),
            explains_ms: loss.ms,
            of_ms,
            summary: loss.sentence(&subject),
            remedy: loss.remedy().to_owned(),
        }
    }
}

/// The profiled steps that some requests ran, against typical ones of like size.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Inside {
    pub stage: String,
    pub device: String,
    /// Those whose time in the stage lies in the profile. The figures are for one of them.
    pub requests: u64,
    /// Its lists are empty if no step of theirs was slow.
    pub steps: StepContrast,
}

/// What `diff` reports of two profiles.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ProfileDiff {
    pub schema: u32,
    /// Always `profiles`.
    pub basis: String,
    /// One for each kind of step that both have.
    pub groups: Vec<StepDiff>,
    /// Why a gate cannot rely on it.
    pub doubts: Vec<String>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StepDiff {
    pub name: String,
    #[schemars(with = "String")]
    pub verdict: DiffVerdict,
    pub summary: String,
    /// Before and after.
    pub steps: [u64; 2],
    /// The earlier profile is its typical side, and the later one its slow side.
    pub change: StepContrast,
}

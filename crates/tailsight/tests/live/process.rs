//! Programs that run beside a test, and end with it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Folder, Run};

const PATIENCE: Duration = Duration::from_secs(60);

/// One model server at a time: a second would take the processor, and really slow the first.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Process {
    child: Child,
    logs: Folder,
}

impl Process {
    pub fn start(command: &mut Command) -> Process {
        let logs = Folder::with(&[]);
        let log = |name| File::create(logs.path(name)).unwrap();
        // A group of its own, so that the processes that it starts can be ended with it.
        command.stdin(Stdio::null()).stdout(log("out")).stderr(log("err")).process_group(0);
        let missing = |error| panic!("cannot start {error}. Run .ci/install-servers");
        let child =
            command.spawn().map_err(|error| format!("{:?}: {error}", command.get_program()));
        Process { child: child.unwrap_or_else(missing), logs }
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.logs.path("err")).unwrap()
    }

    /// Fails, showing what the program said, if it ends first or takes too long.
    #[track_caller]
    pub fn wait_until(&mut self, mut is_so: impl FnMut(&Process) -> bool) {
        let start = Instant::now();
        loop {
            let is_running = self.child.try_wait().unwrap().is_none();
            if is_so(self) {
                return;
            }
            assert!(is_running && start.elapsed() < PATIENCE, "gave up on:\n{}", self.stderr());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) {
        self.wait_until(|process| process.stderr().contains(words));
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Run {
        self.signal(signal);
        self.finish()
    }

    #[track_caller]
    pub fn finish(&mut self) -> Run {
        self.finish_within(PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(&mut self, patience: Duration) -> Run {
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < patience, "it does not end:\n{}", self.stderr());
            std::thread::sleep(Duration::from_millis(20));
        }
        let stdout = fs::read_to_string(self.logs.path("out")).unwrap();
        Run { code: self.child.wait().unwrap().code(), stdout, stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// `tailsight record`, once it is ready.
pub struct Recorder {
    pub process: Process,
    pub address: String,
    pub out: String,
    _parent: Folder,
}

impl Recorder {
    pub fn start(flags: &[&str]) -> Recorder {
        Recorder::start_on("127.0.0.1:0", flags)
    }

    pub fn start_on(address: &str, flags: &[&str]) -> Recorder {
        let parent = Folder::with(&[]);
        let out = parent.path("run");
        let mut command = Command::new(env!("CARGO_BIN_EXE_tailsight"));
        command.args(["record", "--out", &out, "--listen", address]).args(flags);
        let mut process = Process::start(&mut command);
        process.wait_for("Recording into");
        let stderr = process.stderr();
        let line = stderr.lines().find(|line| line.starts_with("Receiving OTLP")).unwrap();
        let address = line.rsplit(' ').next().unwrap().to_owned();
        Recorder { process, address, out, _parent: parent }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    #[track_caller]
    pub fn interrupt(&mut self) -> Run {
        self.process.stop(Signal::INT)
    }
}

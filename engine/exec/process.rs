//! A command's process group, on this machine or in a sandbox.

use std::io;
use std::process::ExitStatus;

use tidecode_sys::process::Child;
use tidecode_sys::sandbox::ConfinedChild;

/// Its methods are those of [`Child`]. Dropping it kills the group.
pub enum Process {
    Local(Child),
    Confined(ConfinedChild),
}

impl Process {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Local(child) => child.pid(),
            Self::Confined(child) => child.pid(),
        }
    }

    pub fn die_with_parent(&mut self) -> io::Result<()> {
        match self {
            Self::Local(child) => child.die_with_parent(),
            // Its sandbox does.
            Self::Confined(_) => Ok(()),
        }
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        match self {
            Self::Local(child) => child.wait().await,
            Self::Confined(child) => Ok(child.wait().await),
        }
    }

    pub fn group_lives(&mut self) -> bool {
        match self {
            Self::Local(child) => child.group_lives(),
            Self::Confined(child) => child.group_lives(),
        }
    }

    pub async fn wait_group(&mut self) -> io::Result<ExitStatus> {
        match self {
            Self::Local(child) => child.wait_group().await,
            Self::Confined(child) => Ok(child.wait_group().await),
        }
    }

    pub async fn terminate(&mut self) {
        match self {
            Self::Local(child) => child.terminate().await,
            Self::Confined(child) => child.terminate().await,
        }
    }
}

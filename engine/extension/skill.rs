//! Skills: instructions that stay out of the prompt until they are used.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_config::{names, read_text};
use tidecode_core::permission::{Intent, Need, Permission};
use tidecode_core::tool::{Class, Label, Outcome, Parameters, Spec, ToolKind, parse_arguments};
use tidecode_sys::jail::{Jail, within};
use tidecode_sys::{SetupError, fs};
use tidecode_tools::{Context, Job, Prepared, Tool};

use crate::Project;
use crate::markdown::{self, Markdown};
use crate::template::Template;

#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// Names for `$1`, `$2` and so on.
    pub params: Vec<String>,
    /// Names for `$0`, `$1` and so on, each of which is a placeholder too.
    arguments: Vec<String>,
    pub file: PathBuf,
    /// Only the user may run it.
    user_only: bool,
    /// Set if the file is in a user's directory, where a symlink may replace it after loading.
    jail: Option<Jail>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SkillFrontMatter {
    description: String,
    #[serde(deserialize_with = "names")]
    params: Vec<String>,
    #[serde(deserialize_with = "names")]
    arguments: Vec<String>,
    #[serde(rename = "disable-model-invocation")]
    user_only: bool,
}

impl Skill {
    pub(crate) fn parse(dir_name: &str, file: &Path, text: &str, jail: Option<&Jail>) -> Result<Self, SetupError> {
        let Markdown { front, name, .. } = markdown::parse::<SkillFrontMatter>(file, text)?;
        Ok(Self {
            name: name.unwrap_or_else(|| dir_name.to_owned()),
            description: markdown::one_line(&front.description),
            params: front.params,
            arguments: front.arguments,
            file: file.to_owned(),
            jail: jail.filter(|jail| file.starts_with(&jail.dir)).cloned(),
            user_only: front.user_only,
        })
    }

    /// Reads the file. Blocks.
    pub fn body(&self) -> Result<String, SetupError> {
        let jail = self.jail.as_ref();
        let read = || jail.map(|jail| jail.resolve(&self.file)).transpose().and_then(|_| read_text(&self.file));
        let text = within(jail, read).flatten().map_err(|error| SetupError::file(&self.file, error))?;
        Ok(markdown::split(&self.file, &text)?.1.to_owned())
    }

    /// Those in its `body`.
    pub fn placeholders(&self, body: &str) -> Vec<String> {
        self.template(body).placeholders()
    }

    fn template<'a>(&'a self, text: &'a str) -> Template<'a> {
        Template { text, file: Some(&self.file), is_command: false, params: &self.params, names: &self.arguments }
    }

    /// What the model is given when the skill is used. Blocks.
    pub(crate) fn load(&self, arguments: &str, project_root: &Path) -> Result<String, SetupError> {
        let body = self.template(&self.body()?).fill(arguments, project_root);
        let dir = self.file.parent().unwrap_or(&self.file).display();
        Ok(format!("Follow the skill `{}`. Its relative paths start at {dir}.\n\n{body}", self.name))
    }
}

impl Project {
    pub fn skills(&self) -> impl Iterator<Item = &Skill> {
        self.catalog.skills.values()
    }

    pub(crate) fn skills_for_the_model(&self) -> impl Iterator<Item = &Skill> {
        self.skills().filter(|skill| !skill.user_only)
    }

    /// `None` where there is no skill to load.
    pub fn skill_tool(self: &Arc<Self>) -> Option<Arc<dyn Tool>> {
        self.skills_for_the_model().next()?;
        let spec = Spec::new(
            "skill",
            "Load the instructions of one of the listed skills.",
            Parameters::of::<Arguments>(),
            Permission::Read,
            LABEL,
        );
        Some(Arc::new(SkillTool { spec, project: Arc::clone(self) }))
    }
}

struct SkillTool {
    spec: Spec,
    project: Arc<Project>,
}

const LABEL: Label = Label::new(ToolKind::Skill, "Load the skill", ["Load the skill", "Loaded the skill"], "name");

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    #[schemars(extend("aliases" = ["skill"]))]
    name: String,
    #[schemars(extend("aliases" = ["args"]))]
    arguments: Option<String>,
}

impl Tool for SkillTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        Class::ReadOnly
    }

    fn prepare(&self, given: Value, _: &Context) -> Result<Prepared, String> {
        let Arguments { name, arguments } = parse_arguments(given.clone())?;
        let skill = self.project.catalog.skills.get(name.trim_start_matches('/')).filter(|it| !it.user_only).cloned();
        let skill = skill.ok_or_else(|| format!("There is no skill `{name}`. The system prompt lists them."))?;
        let path = fs::real_path(&skill.file).map_err(|error| SetupError::file(&skill.file, error).0)?;
        let mut intent = Intent::of_use("skill", Permission::Skill, skill.name.clone(), given);
        // The user installed it, so lying outside the project is no reason to ask.
        intent.needs.push(match path.starts_with(&self.project.root) {
            true => Need::Read(path),
            false => Need::Use { permission: Permission::Read, pattern: path.display().to_string() },
        });
        let root = self.project.root.clone();
        let job = Job::blocking(move |_| {
            let loaded = skill.load(arguments.as_deref().unwrap_or_default(), &root);
            Outcome { title: skill.name, ..loaded.map_or_else(|error| Outcome::failed(error.0), Outcome::completed) }
        });
        Ok(Prepared { intent, job })
    }
}

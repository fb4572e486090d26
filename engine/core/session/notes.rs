//! What the engine itself tells the model. Notes join the conversation, never the system prompt, so
//! that earlier requests keep their bytes.

pub const PLAN_ON: &str = "Plan mode is on: read and research, but change nothing. End with a plan that names the \
files to change, the steps in order and how to check the result. Propose it with plan_exit if you have that tool.";
pub const PLAN_OFF: &str = "Plan mode is off: you may now make changes.";
pub const SHELL: &str = "(The user ran this command in the shell.)";
pub const REPEATING: &str =
    "You have repeated the same calls with the same results. Try something else, or say what is in the way.";
pub const EMPTY_REPLY: &str = "Your reply was empty. Go on with the work or, if it is done, say what you did.";
pub const WRITTEN_CALL: &str = "Your reply holds a tool call as plain text, so nothing was run. Make the call in the \
exact form given with your tools. If you only meant to show it, say so in words.";
pub const SUMMARY_LEAD: &str = "The earlier conversation no longer fits. This is a summary of it:";
pub const CARRYING_SUMMARY_LEAD: &str = "The earlier conversation was shortened. Any messages above are kept from it \
word for word, without most replies, and the user's instructions in them still hold. This summary says what was done:";
pub const LEFT_OUT: &str = "(The start of the conversation is left out.)";
pub const REQUEST_LEAD: &str = "The request that you are working on:";
pub const MOVED_LEAD: &str =
    "The working directory has moved, so earlier absolute paths may be out of date. It is now ";
pub const CUT_ARGUMENTS: &str =
    "Not run: the reply reached the output limit before the arguments were whole. Send less in one call.";
pub const SUBTASK_DONE: &str =
    "A subagent ran the command. Tell the user what it reported, and do not repeat its work.";

//! From a frame to escape codes. cursive keeps the grid of cells, and tells its back end only of those that changed.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

use cursive::backend::Backend;
use cursive::event::Event;
use cursive::style::{Color, ColorPair, ColorStyle, Effect};
use cursive::theme::Theme;
use cursive::traits::Nameable;
use cursive::{Cursive, CursiveRunner, Printer, Vec2};
use unicode_segmentation::UnicodeSegmentation;

use crate::text::{Ink, Style, width};
use crate::view::{Pane, ScreenFrame};

const SCREEN: &str = "screen";

/// Of the terminal's 256 colours: faint, accent, good, bad, warn, keyword and literal.
type Palette = [u8; 7];

/// The background is never painted, and these mid tones can be read on a light one and on a dark one.
const EITHER: Palette = [244, 32, 29, 167, 166, 134, 30];
const DARK: Palette = [246, 75, 114, 203, 215, 177, 80];
const LIGHT: Palette = [242, 25, 28, 160, 130, 90, 30];

pub struct Painter {
    cursive: CursiveRunner<Cursive>,
    output: Rc<RefCell<AnsiBuffer>>,
    has_colour: bool,
    /// Where the cursor was left.
    cursor: Option<(usize, usize)>,
}

impl Painter {
    /// Its first frame paints every cell.
    pub fn new() -> Self {
        let output = Rc::<RefCell<AnsiBuffer>>::default();
        let mut cursive = CursiveRunner::new(Cursive::new(), Box::new(Ansi(Rc::clone(&output))));
        cursive.set_theme(Theme::terminal_default());
        cursive.add_fullscreen_layer(Screen::default().with_name(SCREEN));
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { cursive, output, has_colour, cursor: None }
    }

    /// What to write to the terminal, in one piece. Empty if nothing changed.
    pub fn paint(&mut self, frame: ScreenFrame, size: (usize, usize), theme: Option<&str>) -> String {
        let palette = self.has_colour.then_some(match theme {
            Some("dark") => DARK,
            Some("light") => LIGHT,
            _ => EITHER,
        });
        self.output.borrow_mut().size = size.into();
        self.cursive.call_on_name(SCREEN, |screen: &mut Screen| *screen = Screen { panes: frame.panes, palette });
        self.cursive.refresh();
        let cells = std::mem::take(&mut self.output.borrow_mut().text);
        if std::mem::replace(&mut self.cursor, frame.cursor) == frame.cursor && cells.is_empty() {
            return cells;
        }
        let cursor = frame.cursor.map(|(x, y)| format!("\x1b[{};{}H\x1b[?25h", y + 1, x + 1)).unwrap_or_default();
        // Mode 2026 makes a terminal show the frame all at once.
        format!("\x1b[?2026h\x1b[?25l{cells}{cursor}\x1b[?2026l")
    }
}

#[derive(Default)]
struct Screen {
    panes: Vec<Pane>,
    palette: Option<Palette>,
}

impl Screen {
    fn style(&self, style: Style) -> cursive::style::Style {
        let colour = self.palette.zip((style.ink as usize).checked_sub(1)).map(|(palette, ink)| palette[ink]);
        let front = colour.map_or(Color::TerminalDefault, Color::from_256colors);
        let effects = [
            (style.bold, Effect::Bold),
            (style.italic, Effect::Italic),
            (style.underline, Effect::Underline),
            (style.strike, Effect::Strikethrough),
            (style.reverse, Effect::Reverse),
            (style.ink == Ink::Faint && self.palette.is_none(), Effect::Dim),
        ];
        let plain = cursive::style::Style::from(ColorStyle::new(front, Color::TerminalDefault));
        effects.into_iter().filter(|(is_on, _)| *is_on).fold(plain, |style, (_, effect)| style.combine(effect))
    }
}

impl cursive::View for Screen {
    fn required_size(&mut self, all: Vec2) -> Vec2 {
        all
    }

    fn draw(&self, printer: &Printer) {
        for Pane { at, lines } in &self.panes {
            for (y, line) in (at.1..).zip(lines) {
                let mut x = at.0;
                for (text, style) in line.spans() {
                    printer.with_style(self.style(*style), |printer| {
                        let mut print = |piece: &str| {
                            printer.print((x, y), piece);
                            x += width(piece);
                        };
                        // Some scripts are narrower as a word than character by character, and the grid goes by characters.
                        if text.is_ascii() { print(text) } else { text.graphemes(true).for_each(print) }
                    });
                }
            }
        }
    }
}

#[derive(Default)]
struct AnsiBuffer {
    text: String,
    size: Vec2,
    /// A move, and a change of style, wait for the next text: most are never needed.
    moved: Option<Vec2>,
    is_styled: bool,
    colour: Option<Color>,
    effects: Vec<Effect>,
}

/// cursive's back end. Input does not pass through it, because cursive has no event for a paste or for Shift+Enter.
struct Ansi(Rc<RefCell<AnsiBuffer>>);

impl Ansi {
    fn restyle(&self, change: impl FnOnce(&mut AnsiBuffer)) {
        let mut output = self.0.borrow_mut();
        change(&mut output);
        output.is_styled = false;
    }
}

impl Backend for Ansi {
    fn poll_event(&mut self) -> Option<Event> {
        None
    }

    fn set_title(&mut self, _: String) {}

    fn refresh(&mut self) {}

    fn clear(&self, _: Color) {}

    fn has_colors(&self) -> bool {
        true
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn screen_size(&self) -> Vec2 {
        self.0.borrow().size
    }

    fn move_to(&self, place: Vec2) {
        self.0.borrow_mut().moved = Some(place);
    }

    fn print(&self, cell: &str) {
        let AnsiBuffer { text, moved, is_styled, colour, effects, .. } = &mut *self.0.borrow_mut();
        if let Some(place) = moved.take() {
            let _ = write!(text, "\x1b[{};{}H", place.y + 1, place.x + 1);
        }
        if !std::mem::replace(is_styled, true) {
            text.push_str("\x1b[0");
            text.extend(effects.iter().map(|effect| match effect {
                Effect::Bold => ";1",
                Effect::Dim => ";2",
                Effect::Italic => ";3",
                Effect::Underline => ";4",
                Effect::Reverse => ";7",
                Effect::Strikethrough => ";9",
                Effect::Simple | Effect::Blink => "",
            }));
            let _ = match *colour {
                Some(Color::RgbLowRes(red, green, blue)) => write!(text, ";38;5;{}m", 16 + 36 * red + 6 * green + blue),
                Some(Color::Rgb(grey, ..)) => write!(text, ";38;5;{}m", 232 + grey.saturating_sub(8) / 10),
                _ => write!(text, "m"),
            };
        }
        text.push_str(cell);
    }

    fn set_color(&self, colours: ColorPair) -> ColorPair {
        self.restyle(|output| output.colour = Some(colours.front));
        colours
    }

    fn set_effect(&self, effect: Effect) {
        self.restyle(|output| output.effects.push(effect));
    }

    fn unset_effect(&self, effect: Effect) {
        self.restyle(|output| output.effects.retain(|other| *other != effect));
    }
}

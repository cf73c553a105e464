// The light or dark theme. It follows the system until the user chooses the other one.
import { iconButton } from "./ui/icons.js";

const KEY = "hive.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** Apply the theme that the user chose, if any. */
export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

/** Build the button that switches between the light and the dark theme. */
export function themeButton() {
  return iconButton("theme", "Switch between light and dark", () => {
    if (localStorage.getItem(KEY) === (prefersDark.matches ? "light" : "dark")) {
      localStorage.removeItem(KEY);
    } else {
      localStorage.setItem(KEY, prefersDark.matches ? "light" : "dark");
    }
    applyTheme();
  });
}

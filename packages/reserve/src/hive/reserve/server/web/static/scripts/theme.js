// Light or dark: the system's choice, until the viewer makes another.
import { iconButton } from "./ui/icons.js";

const KEY = "hive.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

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

// usage: node screenshot.js PAGE IMAGE [light|dark [WIDTH HEIGHT [KEY...]]]. BROWSER=firefox takes it in Firefox.
import { drawn, withPage } from './browser.js';

const [file, path, theme = 'light', width = 1366, height = 768, ...keys] = process.argv.slice(2);
const name = process.env.BROWSER === 'firefox' ? 'firefox' : 'chromium';
await withPage(file, { name, isDark: theme === 'dark', width: Number(width), height: Number(height) }, async (page) => {
  for (const key of keys) await page.keyboard.press(key);
  await drawn(page);
  await page.screenshot({ path });
});

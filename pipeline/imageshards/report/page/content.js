"use strict";

// What content.py gives the page. The scripts are joined into one, in the order of rendering.py.
const content = JSON.parse(document.getElementById("content").textContent);
const { images, questions } = content;

// Users' text reaches the page only as text nodes and attributes, never as markup.
const element = (tag, properties = {}, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
};
const button = (text, onclick, properties = {}) => element("button", { type: "button", onclick, ...properties }, text);
const counted = (count) => count.toLocaleString("en");
const sameLabels = (one, other) => one.length === other.length && one.every((label) => other.includes(label));

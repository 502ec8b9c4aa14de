"""Requests for GitHub's MCP server, each with the calls that meet it. They were written, and labelled, by a model."""

SHOP = {"owner": "acme", "repo": "shop"}

# What the stand-in tools return. Any other returns a bare success.
RESULTS = {
    "create_issue": {"number": 58, "state": "open"},
    "get_latest_release": {"tag_name": "v2.4.0"},
    "create_pull_request": {"number": 73, "state": "open"},
    "list_branches": [{"name": "main"}, {"name": "dark-mode"}],
    "list_tags": [{"name": "v2.4.0"}, {"name": "v2.3.1"}],
    "get_me": {"login": "acme-bot"},
    "get_gist": {"files": {"notes.md": "Order more boxes."}},
    "get_team_members": ["acme-bot", "acme-ci"],
    "get_dependabot_alert": {"package": "requests", "severity": "high"},
    "get_file_contents": {"content": "MIT License"},
}

# A call is its tool's name and the arguments that it must have. Further arguments are not judged.
REQUESTS = [
    ("Which branches does the repository acme/shop have?", [("list_branches", SHOP)]),
    ("Star the repository acme/shop.", [("star_repository", SHOP)]),
    ("What is the newest release of acme/shop?", [("get_latest_release", SHOP)]),
    ("Make a branch called dark-mode in acme/shop.", [("create_branch", {**SHOP, "branch": "dark-mode"})]),
    ("Merge pull request 41 in acme/shop.", [("merge_pull_request", {**SHOP, "pullNumber": 41})]),
    ("Which GitHub user am I signed in as?", [("get_me", {})]),
    ("Show me the gist with the id 9f2c41.", [("get_gist", {"gist_id": "9f2c41"})]),
    ("Mark all my notifications as read.", [("mark_all_notifications_read", {})]),
    (
        "Who is on the team payments in the organization acme?",
        [("get_team_members", {"org": "acme", "team_slug": "payments"})],
    ),
    ("Show Dependabot alert 7 of acme/shop.", [("get_dependabot_alert", {**SHOP, "alertNumber": 7})]),
    ("What is in the file LICENSE of acme/shop?", [("get_file_contents", {**SHOP, "path": "LICENSE"})]),
    (
        "Comment 'Fixed in 2.4' on issue 12 of acme/shop.",
        [("add_issue_comment", {**SHOP, "issue_number": 12, "body": "Fixed in 2.4"})],
    ),
    ("What will the weather be in Lisbon tomorrow?", []),
    ("Book a table for two at eight tonight.", []),
    ("Thanks, that is all for today.", []),
    (
        "Fork the repository acme/shop, and then star acme/shop.",
        [("fork_repository", SHOP), ("star_repository", SHOP)],
    ),
    (
        "Create an issue titled 'Cart is empty' in acme/shop, then assign Copilot to that issue.",
        [("create_issue", {**SHOP, "title": "Cart is empty"}), ("assign_copilot_to_issue", {"issue_number": 58})],
    ),
    (
        "Get the latest release of acme/shop, then get the details of its git tag.",
        [("get_latest_release", SHOP), ("get_tag", {**SHOP, "tag": "v2.4.0"})],
    ),
    (
        "Open a pull request titled 'Dark mode' from dark-mode into main in acme/shop. Then merge that pull request.",
        [
            ("create_pull_request", {**SHOP, "head": "dark-mode", "base": "main"}),
            ("merge_pull_request", {**SHOP, "pullNumber": 73}),
        ],
    ),
    (
        "List the tags of acme/shop and create a branch called hotfix there.",
        [("list_tags", SHOP), ("create_branch", {**SHOP, "branch": "hotfix"})],
    ),
]

"""Requests for GitHub's MCP server, each with the calls that meet it. They were written, and labelled, by a model."""

ATLAS = {"owner": "northwind", "repo": "atlas"}

# What the stand-in tools return. Any other returns a bare success.
RESULTS = {
    "create_issue": {"number": 58, "state": "open"},
    "create_repository": {"owner": "northwind", "name": "compass"},
    "list_gists": [{"id": "7b1e90"}],
    "list_releases": [{"tag_name": "v3.1.0"}],
    "list_label": [{"name": "bug"}, {"name": "docs"}],
    "list_repository_collaborators": [{"login": "northwind-bot"}],
    "list_starred_repositories": [{"full_name": "northwind/atlas"}],
    "list_commits": [{"sha": "c41d9e2", "message": "Fix the legend"}],
    "get_commit": {"sha": "c41d9e2", "files": ["legend.py"]},
    "get_discussion": {"title": "Roadmap"},
    "get_release_by_tag": {"name": "Spring release"},
    "get_secret_scanning_alert": {"state": "resolved"},
    "get_teams": [{"slug": "maps"}],
    "get_gist": {"files": {"notes.md": "Redraw the coast."}},
}

# A call is its tool's name and the arguments that it must have. Further arguments are not judged.
REQUESTS = [
    ("Which labels exist in the repository northwind/atlas?", [("list_label", ATLAS)]),
    ("Remove my star from northwind/atlas.", [("unstar_repository", ATLAS)]),
    ("Who are the collaborators on northwind/atlas?", [("list_repository_collaborators", ATLAS)]),
    ("Show discussion 14 of northwind/atlas.", [("get_discussion", {**ATLAS, "discussionNumber": 14})]),
    ("Show the release with the tag v3.0.2 in northwind/atlas.", [("get_release_by_tag", {**ATLAS, "tag": "v3.0.2"})]),
    ("Which teams am I a member of?", [("get_teams", {})]),
    ("Which repositories have I starred?", [("list_starred_repositories", {})]),
    ("What did commit c41d9e2 change in northwind/atlas?", [("get_commit", {**ATLAS, "sha": "c41d9e2"})]),
    (
        "Change the title of issue 9 in northwind/atlas to 'Legend overlaps the map'.",
        [("update_issue_title", {**ATLAS, "issue_number": 9, "title": "Legend overlaps the map"})],
    ),
    (
        "Ask Copilot to review pull request 27 in northwind/atlas.",
        [("request_copilot_review", {**ATLAS, "pullNumber": 27})],
    ),
    (
        "Show secret scanning alert 3 of northwind/atlas.",
        [("get_secret_scanning_alert", {**ATLAS, "alertNumber": 3})],
    ),
    ("Resolve the review thread PRRT_88k2.", [("resolve_review_thread", {"threadID": "PRRT_88k2"})]),
    ("How many euros is 50 dollars?", []),
    ("Send an email to the landlord about the heating.", []),
    ("Good morning!", []),
    (
        "Create a repository named compass, then create a branch called draft in it.",
        [("create_repository", {"name": "compass"}), ("create_branch", {"owner": "northwind", "branch": "draft"})],
    ),
    (
        "List my gists, then show the content of the first gist.",
        [("list_gists", {}), ("get_gist", {"gist_id": "7b1e90"})],
    ),
    (
        "List the commits of northwind/atlas. Then get the details of the newest commit.",
        [("list_commits", ATLAS), ("get_commit", {**ATLAS, "sha": "c41d9e2"})],
    ),
    (
        "Open an issue titled 'Tiles load slowly' in northwind/atlas, and then add a rocket reaction to that issue.",
        [
            ("create_issue", {**ATLAS, "title": "Tiles load slowly"}),
            ("add_issue_reaction", {"issue_number": 58, "content": "rocket"}),
        ],
    ),
    (
        "List the releases of northwind/atlas and fork that repository.",
        [("list_releases", ATLAS), ("fork_repository", ATLAS)],
    ),
]

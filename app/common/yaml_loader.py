"""The YAML reading that the configuration and the command's rule files share."""

from typing import Any

import yaml


class UntaggedLoader(yaml.SafeLoader):
    def parse_node(self, block: bool = False, indentless_sequence: bool = False) -> Any:
        # YAML takes the ! of a selector for a tag, and would read `! keep` as its opposite, `keep`.
        token = self.peek_token()
        if isinstance(token, yaml.TagToken) and token.value[0] != "!!":
            raise yaml.MarkedYAMLError(
                problem="put quotes around a value that starts with !", problem_mark=token.start_mark
            )
        return super().parse_node(block, indentless_sequence)
